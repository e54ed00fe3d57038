description: Two new ranking models against the present one
strategy: ramp
variants:
  - {key: current, payload: {model: v7}}
  - {key: deep, payload: {model: v8-deep}}
  - {key: wide, payload: {model: v8-wide}}
metrics:
  - {key: click, window: 24h}
  - {key: crash, window: 24h, goal: lower, guardrail: true}
ramp:
  stages: [5, 30, 50]
  hold: 24h

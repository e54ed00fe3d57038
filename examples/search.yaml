description: A new ranking model against the present one
variants:
  - {key: current, payload: {model: v7}}
  - {key: deep, payload: {model: v8}}
dimensions: [country]
metrics:
  - {key: ctr, type: ratio, event: click, per: impression}
  - {key: latency, type: mean, event: served, goal: lower, guardrail: true, tolerance: 5}

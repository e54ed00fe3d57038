description: Checkout button colour
variants:
  - {key: green, payload: {colour: "#0a0"}}
  - {key: orange, payload: {colour: "#f80"}}
metrics:
  - {key: purchase}
  - {key: revenue, event: purchase, type: value}

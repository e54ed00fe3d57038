description: A lower threshold for free shipping, in Korea and Japan
variants:
  - {key: over-50, payload: {threshold: 50}}
  - {key: over-35, payload: {threshold: 35}}
metrics:
  - {key: order}
  - {key: revenue, event: order, type: value}
# Other experiments on the basket page can take 50 to 100, and share no user with this one.
layer: {key: basket-page, range: [0, 50]}
targeting:
  country: [KR, JP]
holdout: 5
holdout_group: commerce
overrides:
  qa-1: over-35
analysis:
  planned_users: 6745

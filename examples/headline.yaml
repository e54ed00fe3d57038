description: The front page's headline, chosen by Thompson sampling
strategy: bandit
variants:
  - {key: plain, payload: "Rail fares fall in March"}
  - {key: question, payload: "Will your commute cost less?"}
  - {key: figure, payload: "Commuters to save 12% from March"}
metrics:
  - {key: read, window: 1h}
random_bucket: 2
bandit:
  update_every: 1m
  min_users: 100

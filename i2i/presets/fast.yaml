# `recipe: fast`. docs/quality.md has what it gains.
fit: short_side
santa:
  steps: 40000
  lambda_features: 1
  regularise_every: 4
srit:
  steps: 20000
  boost_steps: 1000
  lambda_features: 1
  regularise_every: 8

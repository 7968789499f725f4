# Sizes, rates and sample counts that give visible results in minutes on two CPU cores.
size: 32
trials: 2
evaluation:
  validation_images: 8
  test_images: 8
  real_images: 48
  test_outputs: 2
  patch_grid: 8
santa:
  steps: 2000
  evaluations: 4
  width: 12
  rate: 1.0e-3
  average_decay: 0.99
srit:
  steps: 1200
  boost_steps: 60
  evaluations: 2
  batch_size: 4
  width: 16
  max_width: 32
  mapping_width: 64
  rate: 1.0e-3
  mapping_rate: 1.0e-4
  average_decay: 0.99
  # A drawn scene has nearly one right translation, so variety is rewarded far less.
  lambda_ds: 0.2
  lambda_ms: 0.01

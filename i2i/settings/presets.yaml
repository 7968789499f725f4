# The default recipe, at an effort of 1. docs/benchmarks.md has what it reaches.
fast:
  fit: short_side
  evaluation:
    realism: dino
    validation_images: 48
    test_images: 100
    real_images: 400
    test_outputs: 2

# `preset: demo` with `recipe: fast`, for a few minutes on two CPU cores.
demo-fast:
  size: 128
  trials: 2
  evaluation:
    validation_images: 8
    test_images: 12
    real_images: 48
    patch_grid: 8

# `preset: demo` with `recipe: paper`, for visible results in minutes on two CPU cores.
demo-paper:
  size: 32
  trials: 2
  evaluation:
    validation_images: 8
    test_images: 8
    real_images: 48
    test_outputs: 2
    patch_grid: 8

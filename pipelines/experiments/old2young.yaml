# SANTA, Tables 2 and 4: old to young, on UTKFace.
data: public:utkface
layout:
  label_pattern: '^(\d+)_'
  ranges: {young: [21, 24], middle: [26, 54], old: [56, 69]}  # As in the authors' program.
method: santa
recipe: paper
santa:
  source: old
  target: young
  epochs: 400
  average_decay: 0  # The paper scores the live weights.
evaluation:
  protocol: fidelity
  as_published: true
  figures: true
  held_out_fraction: 0.3  # UTKFace has no test split. This carves the paper's 500 of each.
  middle_domain: middle
  real_images: 100000
experiment:
  variants:
    SANTA: {}
  published:
    SANTA: {fid: 41.9, interpolation_fid: 28.62}
  note: Approximate, since the paper's faces were upscaled by a model that it does not name.

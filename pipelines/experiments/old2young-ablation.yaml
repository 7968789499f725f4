# SANTA, Tables 3 and 4 and Fig. 5: the ablations on UTKFace.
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
    A: {lambda_rec: 0, lambda_kl: 0, lambda_path: 0}
    B: {lambda_kl: 0, lambda_path: 0}
    C: {lambda_path: 0}
    D: {}
    E: {distance: direct}
    F: {distance: vgg}
  published:
    A: {fid: 46.3, interpolation_fid: 86.77}
    B: {fid: 44.6, interpolation_fid: 39.33}
    C: {fid: 44.0, interpolation_fid: 41.27}
    D: {fid: 41.9, interpolation_fid: 28.62}
    E: {fid: 44.5}
    F: {fid: 50.0}
  note: Approximate, since the paper's faces were upscaled by a model that it does not name.

# SANTA, Table 3 and Fig. 3: the ablations on Cityscapes.
data: public:cityscapes
method: santa
recipe: paper
santa:
  source: label
  target: photo
  epochs: 400
  average_decay: 0  # The paper scores the live weights.
evaluation:
  protocol: fidelity
  as_published: true
  figures: true
  segmenter: drn_d_22.pt2  # docs/experiments.md says how to make it.
experiment:
  variants:
    A: {lambda_rec: 0, lambda_kl: 0, lambda_path: 0}
    B: {lambda_kl: 0, lambda_path: 0}
    C: {lambda_path: 0}
    D: {}
    E: {distance: direct}
    F: {distance: vgg}
  published:
    A: {map: 23.1, pixel_accuracy: 61.6, class_accuracy: 29.2, fid: 48.1}
    B: {map: 26.0, pixel_accuracy: 67.0, class_accuracy: 32.7, fid: 46.1}
    C: {map: 28.3, pixel_accuracy: 70.9, class_accuracy: 34.8, fid: 47.8, path_correlation: -0.53}
    D: {map: 31.0, pixel_accuracy: 73.6, class_accuracy: 37.4, fid: 46.1}
    E: {map: 29.5, pixel_accuracy: 71.8, class_accuracy: 35.6, fid: 47.7}
    F: {map: 22.8, pixel_accuracy: 65.5, class_accuracy: 29.0, fid: 49.7}
  scores: [path_length]

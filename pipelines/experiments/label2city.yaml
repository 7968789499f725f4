# SANTA, Table 1: label maps to street scenes, on Cityscapes.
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
    SANTA: {}
  published:
    SANTA: {map: 31.0, pixel_accuracy: 73.6, class_accuracy: 37.4, fid: 46.1}
  scores: [psnr, ssim]

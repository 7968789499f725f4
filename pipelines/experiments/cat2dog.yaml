# SANTA, Table 1: cat to dog, on AFHQ.
data: public:afhq
method: santa
recipe: paper
santa:
  source: cat
  target: dog
  epochs: 400
  average_decay: 0  # The paper scores the live weights.
evaluation:
  protocol: fidelity
  as_published: true
  figures: true
experiment:
  variants:
    SANTA: {}
  published:
    SANTA: {fid: 52.1}

# SANTA, Table 1: horse to zebra.
data: public:horse2zebra
method: santa
recipe: paper
santa:
  source: A
  target: B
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
    SANTA: {fid: 36.2}
  note: Published figures on this set are often the best epoch on test. These are the last.

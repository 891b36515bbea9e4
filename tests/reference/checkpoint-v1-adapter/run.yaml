# run/ is this run on 2 tensor ranks, so with pieces of columns, stopped after step 3.
# unbroken/ is its result on 1 rank with no stop.
# Every later Shale must resume it, so nothing in this folder is ever made again.
model:
  path: tests/reference/checkpoint-v1-adapter/model
data:
  train: tests/reference/checkpoint-v1/rows.jsonl
  seq_len: 16
  shuffle: true
train:
  steps: 8
  global_batch: 4
  precision: fp32
  seed: 5
optimizer:
  lr: 0.01
  eps: 0.001
schedule:
  name: cosine
  warmup_steps: 4
lora:
  rank: 2
  dropout: 0.2
  targets: [v_proj, down_proj]

# @package _global_
# A label for each recording or sequence of vectors. It reads .npy or audio files.
defaults:
  - /cell: lstm
  - _self_
  - /data: generated_strokes

data:
  _target_: nlp_lstm.tasks.frames_data.FrameClassifierData
  train: null # a table, a folder with a folder for each class, or a list of them; replaces the preset wholly
  val: null # null splits a part off the training data; none trains on everything
  test: null
  label_column: null # null looks for the usual names, as for the next three
  path_column: null # of a manifest: .npy or audio files, relative to it
  id_column: null # of a long table, which has a row for each frame
  time_column: null # of a long table: what orders the frames
  feature_columns: null # of a long table; null takes all the other columns
  stack: null # frames joined into one step; null is 2 for audio, else 1
  mel_bands: null # of audio; null is 40
  highest_frequency: null # of audio, in Hz; null is half the lowest sample rate in training, at most 8000
  encoding: utf-8-sig
  batch_size: 16
  preset: null
  init_from: ${model.init_from}

model:
  init_from: null # the folder of a model of this task
  embedding_size: 64 # what each step is projected to
  hidden_size: 64 # of each direction
  num_layers: 1
  bidirectional: true
  layer_norm: false # inside the cell
  chrono: null # the gates start with memories that last up to so many steps; null is a forget bias of 1
  self_attention: false # a layer of it above the recurrent ones
  heads: 4 # of the self-attention
  pooling: max # last, mean, max or attention
  attention: additive # of pooling=attention: additive, dot or general
  dropout: 0.2 # on the projected input, between layers and before the output
  input_dropout: null # null follows dropout
  locked_dropout: false # true keeps one mask for a whole sequence
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0 # of whole steps
  label_smoothing: 0.0
  class_weights: null # balanced, or by name: {fall: 3}
  backend: auto

trainer:
  max_epochs: 30

tuned:
  adamw: {lr: 5.0e-3, weight_decay: 0.1}

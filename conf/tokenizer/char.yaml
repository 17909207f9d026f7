kind: char
vocabulary_size: null # no limit
min_frequency: 1
lowercase: false

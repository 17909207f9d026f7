# @package _global_
# The language model's demo: the language reference that comes with Python.
suits: [lm]

data:
  preset:
    demo: pydoc

# @package _global_
# The language model's demo: the language reference that comes with Python.
data:
  preset:
    demo: pydoc

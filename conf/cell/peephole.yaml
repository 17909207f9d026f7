# @package model
cell: peephole

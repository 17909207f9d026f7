"""The equations of each cell, written once for every backend."""

"""What a classifier answered on a split, and the statistics that follow from it."""

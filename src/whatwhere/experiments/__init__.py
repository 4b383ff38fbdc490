"""The experiments of both papers, for `reproduce`: a study for each data set, and the lab that they share."""

"""The five object-pathway systems of Hinz, Heinrich and Wermter (2019), as configurations of shared parts."""

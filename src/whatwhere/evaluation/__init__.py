"""Does a model obey its layouts, look real, vary and avoid copying, and do its pictures help a detector?"""

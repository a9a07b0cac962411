"""hvdrun.resume and hvdrun.load_checkpoint.

A rank's state is a list of pieces: its names, its random-number state, a pickle for each name, and the tensors. Each
commit compares them among the ranks. Those that are equal make up the commit's shared part, and the others each rank's
own. So nothing is assumed about how a script distributes its work.
"""

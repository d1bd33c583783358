"""One file for each anchor. A kernel emits the code of one task and says how many tasks there are."""

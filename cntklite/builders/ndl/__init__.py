"""NDL, the network description language that CNTK had before BrainScript."""

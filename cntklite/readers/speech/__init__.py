"""What the readers of HTK and Kaldi files share: utterances, their frames, and how those fill minibatches."""

"""The interfaces through which programs read minibatches without a network: DataReader and DataIter."""

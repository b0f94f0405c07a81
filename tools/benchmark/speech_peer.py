"""Reads a sweep of shuffled frames with CNTK 2.7's HTK deserializers: speech_peer.py FOLDER DIM CONTEXT STATES SIZE

Run it with a Python that has cntk. It prints the frames, the seconds and the processor seconds, from opening the files.
"""

import os
import sys
import time

from cntk import io

folder, (dim, context, states, size) = sys.argv[1], map(int, sys.argv[2:])
os.chdir(folder)
start, processor_start = time.perf_counter(), time.process_time()
features = io.StreamDefs(features=io.StreamDef(shape=dim, context=(context // 2, context // 2), scp="train.scp"))
labels = io.StreamDefs(labels=io.StreamDef(shape=states, mlf="train.mlf"))
deserializers = [io.HTKFeatureDeserializer(features), io.HTKMLFDeserializer("states.txt", labels)]
source = io.MinibatchSource(deserializers, max_sweeps=1, frame_mode=True, trace_level=io.TraceLevel.Error)
frames, stream = 0, source.streams.features
while True:
    minibatch = source.next_minibatch(size)
    if not minibatch:
        break
    frames += minibatch[stream].num_samples
print(frames, time.perf_counter() - start, time.process_time() - processor_start)

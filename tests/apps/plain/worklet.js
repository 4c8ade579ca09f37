registerProcessor("silence", class extends AudioWorkletProcessor {});

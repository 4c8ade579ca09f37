"""Many cases at once: settings, baselines, shards and the conformance sweep."""

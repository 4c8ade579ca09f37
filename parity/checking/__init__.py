"""The main job: cases, reference, runs, status, culprits and a way out. Begin with job.py."""

"""The plan that chains the steps, for run.sh and the drop-in alike."""

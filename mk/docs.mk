# Pictures of the manual. They use the benchmark's environment, from bench.mk.

.PHONY: algorithms-plot

algorithms-plot: build server benches/.venv/.ready ## Draw the plot of docs/algorithms.md again
	@$(NEED) taskset
	PYTHONPATH=benches benches/.venv/bin/python -m rlbench.admissions

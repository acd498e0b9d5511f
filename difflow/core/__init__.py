"""The protocols that solvers and observers meet, and the one time loop that serves them all."""

"""The solvers' policy: schedules, the choice of method and the stopping rule. The loops are in `closs._core`."""

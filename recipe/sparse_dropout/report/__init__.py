"""The results of an experiment: the table, its statistics, and the page of figures."""

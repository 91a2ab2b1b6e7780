"""Where two graphs differ in value: the HTML report, and compare_graphs --data."""

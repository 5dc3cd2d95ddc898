"""The log as people read it: sentences, advice, sums, charts and the HTML report."""

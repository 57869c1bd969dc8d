"""The kinds of job. Each is planned when it is submitted, and run from that plan by a worker."""

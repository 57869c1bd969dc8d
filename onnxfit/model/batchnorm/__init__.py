"""BatchNormalization: each layer's role, its validation and repair, and its mode in a job."""

"""BatchNormalization: classify, validate, repair, rewrite for training, restore and recalibrate."""

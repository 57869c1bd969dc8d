"""Images with boxes, from the layouts that labelling tools export."""

"""Models: each is fitted from a source and adds predictions to a frame."""

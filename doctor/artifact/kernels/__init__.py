"""GPU code: which GPU it is for, and what each kernel needs of it."""

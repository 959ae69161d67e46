"""What comes back: the distribution interface, named families and free-form densities."""

"""Publishes what the passing records of a whole matrix name: wheels by hash, images by digest."""

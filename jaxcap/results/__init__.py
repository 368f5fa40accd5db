"""What experiments return: arrays with named axes, their plots and their files."""

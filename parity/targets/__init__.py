"""Where models run. Each subpackage is one kind of target, and exports its class as `TARGET`."""

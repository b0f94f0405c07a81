"""CNTK's binary format (CBF): its layout, its reader and its writer."""

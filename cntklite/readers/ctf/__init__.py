"""CNTKTextFormatReader, which reads CNTK's text format."""

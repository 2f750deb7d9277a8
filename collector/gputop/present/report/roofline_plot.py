from gputop.present.blocks import RooflinePlot as RooflinePlot  # SHIM

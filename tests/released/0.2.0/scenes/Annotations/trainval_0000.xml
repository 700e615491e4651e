<annotation><size><width>192</width><height>144</height></size><object><name>square</name><bndbox><xmin>52</xmin><ymin>58</ymin><xmax>86</xmax><ymax>92</ymax></bndbox></object></annotation>

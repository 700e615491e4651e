<annotation><size><width>192</width><height>144</height></size><object><name>square</name><bndbox><xmin>56</xmin><ymin>52</ymin><xmax>90</xmax><ymax>86</ymax></bndbox></object></annotation>

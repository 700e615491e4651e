<annotation><size><width>192</width><height>144</height></size><object><name>square</name><bndbox><xmin>103</xmin><ymin>54</ymin><xmax>141</xmax><ymax>92</ymax></bndbox></object></annotation>
